package MasterHA::Host::Failure;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(error_text);

our @EXPORT_OK = qw(LOST_SESSION NO_LOGIN is_lost_session is_failed_login);

# The two ways in which a host is unreachable, by the words that their messages begin with. A session that is lost
# is worth another login; a login that has failed is not.

use constant { LOST_SESSION => 'Lost the SSH session with', NO_LOGIN => 'Cannot log in over SSH to' };

sub is_lost_session ($error) {
    return index( error_text($error), LOST_SESSION ) == 0;
}

sub is_failed_login ($error) {
    return index( error_text($error), NO_LOGIN ) == 0;
}

1;
