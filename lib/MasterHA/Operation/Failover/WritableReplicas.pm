package MasterHA::Operation::Failover::WritableReplicas;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use MasterHA::Error          qw(attempt error_text);
use MasterHA::Server::Survey qw(run_on_all);

# A replica that is writable all along could be promoted by someone else without a trace. So it is read-only while
# a failover runs, and any promotion shows.

use constant LOCK_SECONDS => 1;

sub members ($self) {
    return grep { $_->origin->{was_writable} && !$_->config->no_master } $self->survivors->everyone;
}

# A write that is under way there must not hold up the failover, hence the short wait, in sessions of its own.
sub make_read_only ($self) {
    my @sessions = map { $_->server->twin } grep { $self->survivors->survivor( $_->id ) } $self->members or return;
    for my $session (@sessions) {
        attempt { $session->connect(1) };
    }
    my $answers = run_on_all( LOCK_SECONDS + 1,
        map { [ $_, $_->read_only_statements_within(LOCK_SECONDS) ] }
        grep { $_->is_connected } @sessions );
    my @done = grep { $answers->{ $_->id } && !$answers->{ $_->id }{error} } @sessions or return;
    $self->log->info( $_->label . ': read-only until the failover has ended.' ) for @done;
    return $self->journal->note( made_read_only => { map { $_->id => 1 } @done } );
}

# The journal first, or a rerun would take this for a promotion. Without our lock, it may be anything by now.
sub reopen ( $self, @survivors ) {
    my %is_member = map  { $_->id => 1 } $self->members;
    my @members   = grep { $is_member{ $_->id } } @survivors or return;
    attempt { $self->journal->note( made_read_only => {} ) } if %{ $self->journal->get('made_read_only') // {} };
    for my $server ( map { $_->server } @members ) {
        my $error = $self->guard->holds($server) ? attempt { $server->make_writable } : 'our session with it has ended';
        next if !$error;
        $self->log->warning( $server->label . ': set read_only=0 there, as it was: ' . error_text($error) );
    }
    return;
}

1;
