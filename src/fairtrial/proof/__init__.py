"""What paired runs prove. Pure: values in, a verdict out."""
