from caulk.cli import main

raise SystemExit(main())
