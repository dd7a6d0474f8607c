"""One model across several Macs. The leading rank is an ordinary runner, and the others only execute."""
