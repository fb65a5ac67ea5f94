"""From the residuals of conditions to the error of the field."""
