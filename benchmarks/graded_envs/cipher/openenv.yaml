name: cipher
