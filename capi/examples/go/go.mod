module stowage-example

go 1.22
