"""What every other layer may use: settings, the data folder, errors, database threads and commands."""
