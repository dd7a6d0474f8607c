"""The runner as a process: its socket, the checking of jobs, and what it says about itself."""
