"""Speed and reliability of bayes_hmm beside other tools: `python -m benchmarks --help`."""
