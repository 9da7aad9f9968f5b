"""What an administrator can see and change, apart from HTTP."""
