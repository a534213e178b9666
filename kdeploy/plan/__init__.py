"""Desired and observed values in, a graph of steps out. Pure: nothing here touches a host."""
