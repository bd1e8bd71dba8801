package MasterHA::Operation::Rebuild::Ending;
use MasterHA::Class;

use MasterHA::Control::Client;
use MasterHA::Error qw(attempt ensure error_code error_kind error_text or_undef);
use MasterHA::State::Journal;

# The end of a rebuild: the old data and the history; or, after a failure, what can be put back.

# The master no longer has what the copy lacks.
my %IS_OUT_OF_REACH = map { $_ => 1 } 1236, 13_114;

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rebuild::Target',
    required => 1,
    handles  => [qw(state label log record server)]
);

sub remove_old ($self) {
    my ( $record, @kept )   = ( $self->record );
    my ( $swaps,  $doubts ) = map { $record->get($_) } qw(swaps doubts);
    for my $id ( sort keys %$swaps ) {
        my $answer =
            $self->target->call( clear_rebuild => id => $id, layout => $swaps->{$id}, removes_old => @$doubts ? 0 : 1 );
        push @kept, @{ $answer->{old_dirs} };
    }
    $record->note( old_data => \@kept );
    return $self->log->info( $self->label . ': deleted its old data.' ) if !@kept;
    return $self->log->warning(
        sprintf '%s: its old data stays in %s, because %s. Delete it once you have what you need.',
        $self->label,
        join( ' and ', @kept ),
        join '; and ', @$doubts
    );
}

sub succeed ($self) {
    my $donor = $self->record->get('donor')->{label};
    $self->_close( exit_code => 0 );
    return $self->log->info( $self->label . " has been rebuilt from $donor, and replicates." );
}

sub abandon ( $self, $why ) {
    $self->_remove_copy;
    $self->_close( exit_code => 1, error => $why );
    return 0;
}

# Returns the error to end with, which says how things stand.
sub after_failure ( $self, $error, $step ) {
    my $record = $self->record;
    return $error if !$record->stage || error_kind($error) eq 'bug';
    $self->target->guard->signal(undef);
    my $text = error_text($error) =~ s/[.]?\z/./r;
    if ( $record->stage eq 'copying' ) {
        $self->_remove_copy;
        return _error( $error, $text, $self->label . ' is as it was before the rebuild.' ) if $self->_put_back($error);
    }
    my $next = 'Run the same command again to go on.';
    if ( $step =~ /\A(?:point|rejoin|catch_up)\z/ && $self->_is_copy_useless($error) ) {
        $record->note( stage => 'copying' );
        attempt { $self->target->stop_receiving( $self->target->look ) };    # or a failover would count on it
        $next = 'Run the same command again to take a new copy.';
    }
    my $data =
        $record->get('swaps')
        ? 'is kept in ' . $record->get('layout')->{datadir} . '/.masterha-rebuild'
        : 'is untouched';
    return _error( $error, $text, 'The rebuild of ' . $self->label . " is unfinished, and its old data $data. $next" );
}

# Only into the cluster that it left. In any other it would stand in the way of the next failover.
sub _put_back ( $self, $error ) {
    my ( $target, $record ) = ( $self->target, $self->record );
    return !!0
        if $record->get('swaps') || $record->get('fence') || $record->get('unlocked') || error_kind($error) eq 'busy';
    my $is_back;
    attempt {
        return if !$target->look->master->is_writable || $target->last_move_id ne $record->get('first_move');
        $self->server->replication($_)->start_receiver for @{ $record->get('stopped') };
        $self->_close( exit_code => 1, error => $self->log->masked( error_text($error) ) );
        $is_back = 1;
    };
    return $is_back;
}

sub _is_copy_useless ( $self, $error ) {
    return !!1 if error_kind($error) =~ /\A(?:diverged|unplaced)\z/ || error_code($error) eq 'too_far_behind';
    my $channel = or_undef { $self->server->connect->replication( $self->record->get('channel')->{name} )->find };
    return $channel && ( defined $channel->applier_error || $IS_OUT_OF_REACH{ $channel->receiver_errno } );
}

sub _remove_copy ($self) {
    my $error = attempt { $self->target->call('clear_rebuild') };
    return $error && $self->log->warning( 'The unfinished copy could not be removed: ' . error_text($error) );
}

# With the lock of a rejoin, which a failover takes away.
sub _close ( $self, %outcome ) {
    my $state = $self->state;
    $self->target->wait_for_lock;
    $state->lock_for_rejoin( $self->target->id );
    my $close = sub () {
        $_->refuse( kind => 'busy' ) for MasterHA::State::Journal->find($state) // ();
        $self->record->close(%outcome);
    };
    ensure { $close->() } sub () { $state->unlock };
    return MasterHA::Control::Client->new( state => $state )->refresh;
}

sub _error ( $cause, @lines ) {
    return MasterHA::Error->new( message => join( "\n", @lines ), kind => error_kind($cause) );
}

1;
