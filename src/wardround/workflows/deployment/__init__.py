"""What a study needs when it runs across hospitals, whichever engine connects them."""
