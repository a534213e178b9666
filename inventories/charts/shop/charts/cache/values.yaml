size: 16
