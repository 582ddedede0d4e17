"""What every process shares: settings, spaces, returns and policy inference."""
