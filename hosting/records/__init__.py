"""What is kept of each request: one row, its parser failures, and usage totals."""
