from benchmarks.corpus import main

main()
