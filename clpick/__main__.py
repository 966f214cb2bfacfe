from clpick.cli import main

main(prog_name="clpick")
