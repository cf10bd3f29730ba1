"""The study of Akimoto, Takeoka and Oyamada."""
