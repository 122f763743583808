from unspool_tui.cli import main

main()
