package MasterHA::State::Wanted;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(load_wanted update_wanted note_reopened);

# As Decision::Wanted describes it. It is kept on disk, so that a master may restart while no manager runs.

use constant FILE => 'wanted.json';

sub load_wanted ($state) {
    return _from( $state->load(FILE) // {} );
}

# $change takes it, and returns the new.
sub update_wanted ( $state, $change ) {
    return $state->update( FILE, sub ($data) { $change->( _from($data) ) } );
}

# The master's restart has been made good.
sub note_reopened ( $state, $master ) {
    my $change = sub ($wanted) {
        $wanted->{master}{start_mark} = $master->variable('start_mark')
            if $wanted->{master} && $wanted->{master}{id} eq $master->id;
        return $wanted;
    };
    return update_wanted( $state, $change );
}

sub _from ($data) {
    return { master => $data->{master}, replicas => $data->{replicas} // {} };
}

1;
