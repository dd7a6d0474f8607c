"""The checks behind `russet doctor`. Each yields findings, and none needs another to have passed."""
