"""What stands behind the methods of `Function`."""
