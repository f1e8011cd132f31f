"""What rankwatch costs a real job, and how quickly it answers, beside Ray alone."""
