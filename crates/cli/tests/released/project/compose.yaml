services:
  app:
    build: .
    privileged: true
