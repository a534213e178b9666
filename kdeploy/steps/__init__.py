"""What each step does, and the condition that it waits for. Every step is safe to repeat."""
