epochs: 3
