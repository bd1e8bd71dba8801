package MasterHA::Cluster::Locks;
use MasterHA::Class;

use MasterHA::Error       qw(attempt error_kind fail);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Process::StopSignal;
use MasterHA::Server::Lock;
use MasterHA::Server::Survey qw(run_on_all);
use POSIX                    qw(ceil);
use Types::Standard          qw(HashRef);

# Our right to go on: the failover lock on each server, no stop signal, and in a forked child a living parent.

has _locks => ( is => 'ro', isa => HashRef, default => sub { {} } );
has _stop => (
    is      => 'ro',
    isa     => 'MasterHA::Process::StopSignal',
    default => sub { MasterHA::Process::StopSignal->new },
    handles => [qw(signal check)],
);

# Waits only in config order, so that two managers cannot each win some. A server that does not answer is disconnected.
sub lock ( $self, $wait_seconds, @servers ) {
    my $deadline = now() + $wait_seconds;
    for my $server ( $self->_try_at_once( grep { !$self->holds($_) } @servers ) ) {
        my $lock = $server->failover_lock;
        my $is_taken;
        if ( attempt { $is_taken = $lock->take || $lock->take( ceil seconds_left($deadline) ) } ) {
            $server->disconnect;
            next;
        }
        $self->_refuse($lock) if !$is_taken;
        $self->_locks->{ $server->id } = $lock;
    }
    return;
}

# A request for the lock that does not wait, and a function for its rows; nothing if we have it.
sub request ( $self, $server ) {
    return if $self->holds($server);
    my $lock = $server->failover_lock;
    return $lock->request, sub ($rows) { $self->_locks->{ $server->id } = $lock if $lock->note_answer($rows) };
}

# Returns the servers that are still to be locked: all that answer, unless all of those have given it.
sub _try_at_once ( $self, @servers ) {
    return @servers if @servers < 2;
    my %request = map { $_->id => [ $self->request($_) ] } @servers;
    my $answers = run_on_all( MasterHA::Server::Lock->ANSWER_SECONDS, map { [ $_, $request{ $_->id }[0] ] } @servers );
    for my $server (@servers) {
        my $answer = $answers->{ $server->id };
        $answer->{error} ? $server->disconnect : $request{ $server->id }[1]->( $answer->{results}[0] );
    }
    @servers = grep { $_->is_connected } @servers;
    return if !grep { !$self->holds($_) } @servers;
    $self->_release( map { $_->id } grep { $self->holds($_) } @servers );
    return @servers;
}

sub holds ( $self, $server ) {
    my $lock = $self->_locks->{ $server->id };
    return $lock && $server->is_connected && $server->connection->id == $lock->session_id;
}

sub _refuse ( $self, $lock ) {
    my $holder = $lock->holder_text;
    $self->unlock;
    fail(
        $lock->server->label
            . ": $holder holds the lock "
            . $lock->name
            . '. Another failover, a switchover or '
            . 'purge_relay_logs is running. Wait for it; if its host is gone, KILL that connection',
        kind => 'busy'
    );
}

sub unlock ($self) {
    return $self->_release( keys %{ $self->_locks } );
}

sub _release ( $self, @ids ) {
    for my $lock ( delete @{ $self->_locks }{@ids} ) {
        eval { $lock->release; 1 } or $lock->server->disconnect;
    }
    return;
}

# Before a step on this server that cannot be undone. A child passes its own session.
sub verify ( $self, $server ) {
    $self->check;
    my $lock = $self->_locks->{ $server->id };
    return $lock && $lock->is_ours($server) ? () : _fail_as_lost($server);
}

# The same, as a rule without a round trip of its own: $work gets a statement to put first in its batch, by which the
# server refuses the rest unless the lock is ours. It gets none where its own statement must come first.
sub before_deleting_relay_logs ( $self, $server, $channel, $work ) {
    if ( $channel->has_huge_relay_logs ) {
        $self->verify($server);
        return $work->();
    }
    $self->check;
    my $lock  = $self->_locks->{ $server->id } // _fail_as_lost($server);
    my $error = attempt { $work->( $lock->assertion ) } or return;
    _fail_as_lost($server) if error_kind($error) eq 'sql' && $error->number == $lock->NOT_OURS;
    die $error;
}

sub _fail_as_lost ($server) {
    fail( $server->label . ': we no longer hold the failover lock, so another manager may be at work', kind => 'lock' );
}

# Returns what run_on_all does. The first answer also says whether the server is read-only; $then gives more statements.
sub ask_holders ( $self, $then = sub ($) { return } ) {
    $self->check;
    return run_on_all( MasterHA::Server::Lock->ANSWER_SECONDS,
        map { [ $_->server, [ $_->holder_and_read_only_question, $then->( $_->server ) ] ] }
        grep { $self->holds( $_->server ) } values %{ $self->_locks } );
}

# Before a step that binds the whole cluster. Returns the ids of the servers with which our session has ended.
# Another manager needs every lock, so none can have begun while we still hold one and nobody has taken these.
sub verify_all ( $self, $answers = $self->ask_holders ) {
    my @locks = values %{ $self->_locks };
    my @gone;
    for my $lock (@locks) {
        my ( $server, $holder ) = ( $lock->server );
        my ($rows) = @{ $answers->{ $server->id }{results} // [] };
        next if $rows && ( $rows->[0]{holder} // -1 ) == $lock->session_id;
        attempt { $holder = $lock->holder( $server->twin->connect(1) ) };
        fail( $server->label . ': someone else has taken the failover lock', kind => 'lock' )
            if defined $holder && $holder != $lock->session_id;
        push @gone, $server->id;
    }
    delete @{ $self->_locks }{@gone};

    fail( 'We have lost the failover lock on every replica: they hang or are down, or the manager is cut off',
        kind => 'lock' )
        if !%{ $self->_locks };
    return @gone;
}

1;
