"""The estimators, labelled in and labelled out; their results and files."""
