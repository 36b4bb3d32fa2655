from ml_project.cli import main

main()
