"""The pages. Each asks the API's servicers and lays out their answers; none judges."""
