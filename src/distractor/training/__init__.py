"""The trainer and checkpointing that every trained model shares."""
