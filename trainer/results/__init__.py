"""What users take home: the model, samples and pictures of them."""
