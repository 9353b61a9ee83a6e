from zinflate.cli.main import main

main()
