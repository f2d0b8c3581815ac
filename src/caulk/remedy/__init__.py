"""What a program can call to keep its memory down."""
