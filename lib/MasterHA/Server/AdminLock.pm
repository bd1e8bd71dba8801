package MasterHA::Server::AdminLock;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(admin_lock_in lifted);

# The read-only setting that stops our own sessions too: MySQL's super_read_only, or MariaDB 12's strictest read_only.

my %LOCKED = ( super_read_only => 'ON',  read_only => 'NO_LOCK_NO_ADMIN' );
my %LIFTED = ( super_read_only => 'OFF', read_only => 'NO_LOCK' );

# As a name and its value; nothing if these global variables let an administrator write.
sub admin_lock_in ($variables) {
    return %LOCKED{ grep { ( $variables->{$_} // q{} ) eq $LOCKED{$_} } keys %LOCKED };
}

# The setting in its place that still stops everyone else.
sub lifted (%lock) {
    return %LIFTED{ keys %lock };
}

1;
