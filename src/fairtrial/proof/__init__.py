"""What held-out runs prove. Pure: values in, a verdict out."""
