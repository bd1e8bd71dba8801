package MasterHA::Operation::Failover::Candidate;
use MasterHA::Class;

use MasterHA::Decision::Disks qw(log_directories);
use MasterHA::Decision::Election;
use MasterHA::Decision::Fitness       qw(narrower_filter);
use MasterHA::Error                   qw(attempt error_kind error_text fail is_own_fault);
use MasterHA::Node::Clock             qw(now);
use MasterHA::Operation::ChooseMaster qw(confirm_new_master);
use MasterHA::Operation::Failover::FetchFromReplicas;
use MasterHA::Operation::Failover::Holdups;
use MasterHA::Operation::Failover::Proof qw(prove_caught_up);
use Types::Standard                      qw(HasMethods HashRef Maybe Str);

# Finds the new master: elects, brings the winner up to date, and elects again if that cannot be done.

# Two replicas that each look ready only to the other must not pass the turn for ever.
use constant MOST_TIMES_GIVEN_WAY => 2;

has survivors => (
    is       => 'rw',
    isa      => 'MasterHA::Operation::Failover::Survivors',
    required => 1,
    handles  => [qw(log cluster)],
);
has old_master => ( is => 'ro', isa => 'MasterHA::Operation::Failover::OldMaster', required => 1 );
has prompt => ( is => 'ro', isa => Maybe [ HasMethods ['confirm'] ] );

# The ids of the server that the operator named, and of the one that the operator has agreed to.
has [qw(requested _agreed)]                => ( is => 'rw', isa => Maybe [Str] );
has _elected                               => ( is => 'rw', isa => Str );
has [qw(_excluded _gave_way _unlocked_at)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# By id: what held up whom when a candidate last gave way. Such a replica wins again if the others fail.
has _held_up => ( is => 'rw', isa => HashRef, default => sub { {} } );

sub election ( $self, $held_up = $self->_held_up ) {
    my $survivors = $self->survivors;
    my %rules     = (
        holdings   => $survivors->holdings,
        master     => $self->old_master->config,
        requested  => $self->requested,
        held_up    => $held_up,
        xa_damaged => $self->old_master->record->{xa_damaged} // [],
        excluded   => { $self->_narrower_than_dropped, %{ $survivors->dropped }, %{ $self->_excluded } },
    );
    my $election = MasterHA::Decision::Election->new(%rules);
    my @far      = $election->behind_across_files or return $election;
    return MasterHA::Decision::Election->new( %rules, bytes_behind => { map { $_->id => $self->_measure($_) } @far } );
}

sub elect ($self) {
    my $election = $self->election;
    fail( 'No server can become the new master: ' . $election->why_nobody ) if !$election->winner;
    $self->_elected( $election->winner->id );
    return $election;
}

# While we fence, the hosts look at their relay logs, and the likely winner's at its disks.
sub look_ahead ($self) {
    my $survivor = $self->survivors->survivor( $self->_elected // return ) or return;
    $_->ask_for_boundary for $self->survivors->remaining;
    $survivor->relay_logs->ask_for_free_bytes($_) for log_directories( $survivor->snapshot );
    return;
}

# For a time when we wait for something else. Only the absence of a lock is kept, and Holdups judges its age.
sub look_for_locks ($self) {
    my $survivor = $self->survivors->survivor( $self->_elected // return ) or return;
    my $began    = now();
    attempt {
        $self->_unlocked_at->{ $survivor->id } = $began
            if !( () = $survivor->server->blockers->instance_locks( may_try_ddl => 1 ) )
    };
    return;
}

# Where the likely winner's own relay logs end.
sub likely_start ($self) {
    my $survivor = $self->survivors->survivor( $self->_elected // return undef );
    return $survivor && $survivor->channel && $survivor->channel->read;
}

# Asks the operator, if there is one, unless this winner has been agreed to already.
sub elect_and_confirm ($self) {
    my $election = $self->elect;
    my $winner   = $election->winner->config;
    return $election if !$self->prompt || ( $self->_agreed // q{} ) eq $winner->id;
    my $chosen = confirm_new_master( $self->prompt, $self->cluster->config, $self->old_master->config, $winner );
    $self->_agreed( $chosen->id );
    return $election if $chosen->id eq $winner->id;
    $self->requested( $chosen->id );
    return $self->elect;
}

# Returns the survivor that now has everything, with its channel stopped and back on the dead master.
sub catch_up_winner ($self) {
    my $candidate;
    until ($candidate) {
        my $election = $self->elect_and_confirm;
        $self->log->info( $_->[0]->label . " is not elected: $_->[1]." ) for $election->losers;
        $candidate = $self->survivors->survivor( $election->winner->id );
        $self->log->info( 'Bringing ' . $candidate->label . ' up to date.' );

        undef $candidate if !$self->_try($candidate);
    }
    return $candidate;
}

# By id, with the reason. The election sees only the survivors, but one that has dropped out still has its rows.
sub _narrower_than_dropped ($self) {
    my ( $survivors, %why ) = $self->survivors;
    for my $gone ( grep { $survivors->dropped->{ $_->id } && !$_->config->ignore_fail } $survivors->everyone ) {
        for my $survivor ( grep { $_->config->check_repl_filter } $survivors->remaining ) {
            my $filter = narrower_filter( map { [ $_->origin->{filters} // {}, $_->snapshot ] } $survivor, $gone )
                // next;
            $why{ $survivor->id } = "its $filter, so it drops or changes events that " . $gone->label . ' keeps';
        }
    }
    return %why;
}

sub _try ( $self, $candidate ) {
    my $holdups = MasterHA::Operation::Failover::Holdups->new(
        survivors    => $self->survivors,
        candidate    => $candidate,
        unlocked_at  => delete $self->_unlocked_at->{ $candidate->id },
        elect        => sub ($held_up) { $self->election($held_up) },
        may_give_way => ( $self->_gave_way->{ $candidate->id } // 0 ) < MOST_TIMES_GIVEN_WAY,
    );
    my $error = attempt {
        $holdups->watch( sub () { $self->_catch_up($candidate) } )
    } or return !!1;
    die $error if is_own_fault($error);
    if ( $holdups->held_up ) {
        $self->log->warning( error_text($error) . '. Another replica is ready.' );
        $self->_held_up( $holdups->held_up );
        $self->_gave_way->{ $candidate->id }++;
    }
    else {
        $self->log->error( error_text($error) );
        my $label = $candidate->label;
        $self->_excluded->{ $candidate->id } =
            'it cannot be brought up to date: ' . error_text($error) =~ s/\A\Q$label\E: //r;
    }
    $self->survivors->drop( $candidate, $error ) if $holdups->held_up && !$candidate->server->is_connected;
    $self->survivors->verify_locks;
    return !!0;
}

sub fetch_for ( $self, $survivor ) {
    return MasterHA::Operation::Failover::FetchFromReplicas->new(
        survivors  => $self->survivors,
        survivor   => $survivor,
        old_master => $self->old_master->config
    );
}

sub _catch_up ( $self, $candidate ) {

    # With the source side on, its applier would wait for acknowledgements that nobody sends.
    $candidate->server->semi_sync->turn_off
        if $candidate->snapshot->is_on('rpl_semi_sync_master_enabled');

    my $catch_up = $self->survivors->catch_up_of($candidate);
    if ( my $error = attempt { $catch_up->run( is_stopped => 1 ) } ) {
        my $fetch = $self->fetch_for($candidate);
        die $error
            if !$self->survivors->uses_gtid
            || error_kind($error) =~ /\A(?:applier|blocked)\z/
            || !$candidate->server->is_connected
            || !$fetch->is_needed;
        $self->log->warning( error_text($error) );
        $fetch->run;
        $catch_up->run;
    }
    my $doubt = attempt { prove_caught_up( $self->survivors, $candidate ) };  # while its position is still the feeder's
    $catch_up->leave( is_seen => 1 );
    return $doubt && die $doubt;
}

# The sizes of the files in between are known only where the logs are.
sub _measure ( $self, $replica ) {
    my $survivors = $self->survivors;
    my %range     = ( from => $replica->channel->executed, to => $survivors->holdings->furthest_read );
    for my $source ( ( map { $_->relay_logs } $survivors->latest_first ), $self->old_master->binlogs ) {
        my $answer;
        attempt { $answer = $source->call( measure => { logs => $source->unpinned_logs, %range } ) };
        return $answer->{bytes} if $answer;
    }
    return undef;
}

1;
