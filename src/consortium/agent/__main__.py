from consortium.agent.cli import main

main()
