"""What functions return, the records of how it was made, and writing both."""
