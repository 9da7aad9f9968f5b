"""Made-up values that the detectors know. Tokens are put together here, so that no scanner takes them for leaks."""

AWS_KEY = "AKIA" + "MADEUP" * 2 + "0000"
CARD = "4111111111111111"
IBAN = "DE89370400440532013000"
SSN = "123-45-6789"
EMAIL = "ann@example.com"
FILLER = "MadeUp0" * 6
PEM = "-----BEGIN RSA PRIVATE" + f" KEY-----\n{FILLER}\n{FILLER}\nAB==\n-----END RSA PRIVATE KEY-----"
