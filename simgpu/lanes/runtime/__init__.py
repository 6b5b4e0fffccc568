"""What generated code calls: values over lanes, memory, control flow and every check."""
