"""Many runs under one parent folder, on this machine or on workers that share no disk with it."""
