"""What a fit is asked to do: its equations, its region, and its rows."""
