from unicoder.trainer.cli import main

main()
