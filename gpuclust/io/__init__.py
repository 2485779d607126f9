"""Reading and writing files, databases and data frames. Imports only `backend`."""
