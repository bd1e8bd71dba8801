package MasterHA::Operation::Failover::Holdups;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use List::Util                qw(max);
use MasterHA::Error           qw(attempt error_text fail);
use MasterHA::Node::Clock     qw(now wait_until);
use MasterHA::Node::Gtid      qw(gtid_set);
use MasterHA::Decision::Disks qw(full_disk log_directories);
use Types::Standard           qw(Bool CodeRef HashRef Maybe Num);

# Watches the candidate while it catches up, and has it give way when it is held up and another replica is not.

# A momentary lock costs no candidate its place. A large commit or statement is no fault, so it gets longer.
use constant { LOCK_SECONDS => 3, COMMIT_SECONDS => 10, STATEMENT_SECONDS => 60, ASK_SECONDS => 0.25 };

has candidate => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1 );

# When the candidate was seen without an instance lock, if it has been looked at.
has unlocked_at => ( is => 'ro', isa => Maybe [Num] );

# Takes what holds up whom, and returns the election.
has elect        => ( is => 'ro', isa => CodeRef, required => 1 );
has may_give_way => ( is => 'ro', isa => Bool,    required => 1 );

# Set once the candidate has given way: by id, what held up whom.
has held_up => ( is => 'rwp', isa => Maybe [HashRef] );

has [qw(_since _outrun_since _asked_at)] => ( is => 'rw', isa => Maybe [Num] );
has [qw(_sessions _logged)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Runs $catch_up, or dies with the kind 'blocked'. The applier is then left as it is: a STOP would wait too.
sub watch ( $self, $catch_up ) {
    my $server = $self->candidate->server;
    wait_until( 9**9**9, sub () { $self->_may_begin } );    # it ends after LOCK_SECONDS
    $self->_since(undef);
    $server->on_wait( sub (@wait) { $self->_on_wait(@wait) } );
    my $is_done = eval { $catch_up->(); 1 };
    my $error   = $@;
    $server->on_wait(undef);
    return $is_done ? () : die $error;
}

# Some things would keep a master from taking writes even if it had nothing to apply.
sub _may_begin ($self) {
    $self->guard->check;
    return !!0 if defined $self->_asked_at && now() - $self->_asked_at < ASK_SECONDS;
    $self->_asked_at( now() );
    my $candidate   = $self->candidate;
    my $is_unlocked = defined $self->unlocked_at && now() - $self->unlocked_at < ASK_SECONDS;
    my $cause       = $is_unlocked ? _disk_of($candidate) : $self->_standing_cause( $candidate, $candidate->server );
    return !!1 if !$cause || !$self->_others_if_ready($cause);
    $self->log->info( sprintf '%s: waiting up to %d s for %s.', $candidate->label, LOCK_SECONDS, $cause->{text} )
        if !defined $self->_since;
    $self->_note($cause);
    return !!0;
}

sub _on_wait ( $self, $seconds, $cause = undef ) {
    $self->guard->check;
    return                                               if now() - ( $self->_asked_at // 0 ) < ASK_SECONDS;
    $self->_since( max $self->_since, now() - $seconds ) if defined $self->_since;    # it may have moved on meanwhile
    $self->_asked_at( now() );
    attempt { $cause = $self->_cause_on( $self->candidate, $cause ) };
    return $self->_since(undef)                  if !$cause;
    return $self->_note_slow( $cause, $seconds ) if $cause->{kind} =~ /\A(?:working|commit)\z/;
    return $self->_note($cause);
}

sub _note ( $self, $cause ) {
    $self->_since( now() ) if !defined $self->_since;
    return                 if now() - $self->_since < LOCK_SECONDS;
    return $self->_give_way( $self->_others_if_ready($cause) // return );
}

# The others have the same to apply, so one must have been done with it for a while.
sub _note_slow ( $self, $cause, $seconds ) {
    $self->_since(undef);
    my $patience =
        $cause->{kind} eq 'commit'
        ? COMMIT_SECONDS
        : max( STATEMENT_SECONDS, $self->candidate->config->apply_stall_timeout );
    my $held_up = $seconds >= $patience - LOCK_SECONDS && $self->_others_if_ready($cause);
    return $self->_outrun_since(undef) if !$held_up;
    $self->_outrun_since( now() )      if !defined $self->_outrun_since;
    return now() - $self->_outrun_since < LOCK_SECONDS ? () : $self->_give_way($held_up);
}

sub _give_way ( $self, $held_up ) {
    my $candidate = $self->candidate;
    $self->_set_held_up($held_up);
    $candidate->server->on_wait(undef);
    fail( $candidate->label . ': it waits for ' . $held_up->{ $candidate->id }, kind => 'blocked' );
}

# What holds up whom, if a replica that is not held up would then win. Else undef.
sub _others_if_ready ( $self, $cause ) {
    my $candidate = $self->candidate;
    my %held_up   = ( $candidate->id => $cause->{text} );
    while ( my $winner = $self->may_give_way && $self->elect->( \%held_up )->winner ) {
        last if $held_up{ $winner->id };
        my ( $other, $theirs ) = $self->survivors->survivor( $winner->id );
        my $error = attempt { $theirs = $self->_need_of_candidate($other) // $self->_cause_on($other) };
        return \%held_up if !$error && !( $theirs && _is_no_better( $theirs, $cause ) );
        $held_up{ $winner->id } = $error ? 'an answer: ' . error_text($error) : $theirs->{text};
    }
    $self->log->warning(
        $candidate->label . ": it is held up by $cause->{text}. No other replica can take its place now." )
        if !$self->_logged->{ $cause->{kind} }++;
    return undef;
}

# What lies only in a relay log that we cannot read, the other would have to fetch from the candidate.
sub _need_of_candidate ( $self, $other ) {
    my ( $survivors, $candidate ) = ( $self->survivors, $self->candidate );
    return undef if !$survivors->uses_gtid;
    my $missing = $survivors->wanted_gtids->minus( $candidate->channel->executed_gtids );
    $missing = $missing->minus( $_->channel->held_gtids ) for grep { $_ != $candidate } $survivors->remaining;
    return undef if $missing->is_empty;

    $survivors->spool_for($other);
    $missing = $missing->minus( gtid_set( $survivors->flavor, $_->{gtids} ) ) for @{ $survivors->tail->spool->pieces };
    return $missing->is_empty
        ? undef
        : { kind => 'donor', text => 'transactions that only ' . $candidate->label . ' has' };
}

sub _is_no_better ( $theirs, $ours ) {
    my $is_slow = qr/\A(?:working|commit)\z/;
    return $theirs->{kind} !~ $is_slow || $ours->{kind} =~ $is_slow;
}

# Through a session of its own: the one that holds our lock may be the one that waits.
sub _cause_on ( $self, $survivor, $known = undef ) {
    my $server = ( $self->_sessions->{ $survivor->id } //= $survivor->server->twin )->connect(1);
    my $cause  = $known // $server->blockers->of_applier;
    return $cause if $cause && $cause->{kind} =~ /\A(?:global|table|row)\z/;

    # A backup lock lets a running statement finish, so it becomes the cause only at the STOP.
    return _disk_of($survivor) // $cause if $cause && $survivor == $self->candidate;
    return $self->_standing_cause( $survivor, $server ) // $cause;
}

sub _standing_cause ( $self, $survivor, $server ) {
    my ($lock) = $server->blockers->instance_locks( may_try_ddl => 1 );
    return $lock // _disk_of($survivor);
}

sub _disk_of ($survivor) {
    my ( $host, %free ) = ( $survivor->relay_logs );
    return undef if !$host->is_at_hand;
    attempt { $free{$_} = $host->free_bytes($_) for log_directories( $survivor->snapshot ) };
    my $full = full_disk( $survivor->snapshot, \%free ) // return undef;
    return { kind => 'disk', text => "room on $full, which is full" };
}

1;
