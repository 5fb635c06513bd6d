"""The Trio SDK for DeepSeek Harness."""
