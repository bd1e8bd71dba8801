package MasterHA::Operation::Failover::Survivors;
use MasterHA::Class;
extends 'MasterHA::Recovery::Goal';

use List::Util                   qw(first uniq);
use MasterHA::Decision::Coverage qw(furthest gtids_in is_before);
use MasterHA::Decision::Fitness  qw(narrower_filter);
use MasterHA::Decision::Holdings;
use MasterHA::Error          qw(attempt error_text fail);
use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(compare_positions position_text);
use MasterHA::Operation::Failover::PendingStops;
use MasterHA::Operation::Failover::Sequences;
use MasterHA::Recovery::History;
use MasterHA::Recovery::Replica;
use MasterHA::Recovery::Spool;
use MasterHA::Recovery::Tail;
use MasterHA::Server::Survey qw(run_on_all);
use MasterHA::Server::Wait   qw(while_waiting);
use Types::Standard          qw(ArrayRef Bool HashRef);

# The survivors as a group: what they hold, and what must be kept safe for whom.

use constant STOP_SECONDS => 15;

has journal  => ( is => 'ro', isa => 'MasterHA::State::Journal',     required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

# Who held what when the IO threads stopped.
has holdings => ( is => 'lazy', isa => 'MasterHA::Decision::Holdings', clearer => 1 );

# By id: why a server takes no further part.
has dropped => ( is => 'ro', isa => HashRef, default => sub { {} } );
# True once the spool holds all that the other replicas lack, so that relay logs need no more protection.
has is_spooled => ( is => 'rw', isa => Bool, default => 0 );

has _sequences => (
    is      => 'lazy',
    isa     => 'MasterHA::Operation::Failover::Sequences',
    builder => sub ($self) { MasterHA::Operation::Failover::Sequences->new( survivors => $self ) },
    handles => [qw(check_at_end has_all_wanted)],
);

has _everyone => ( is => 'lazy', isa => ArrayRef );
has [qw(_fed _purged)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub uses_gtid ($self) { return $self->journal->get('uses_gtid') }
sub flavor    ($self) { return $self->journal->get('flavor') }

sub everyone ($self) {
    return @{ $self->_everyone };
}

sub remaining ($self) {
    return grep { !$self->dropped->{ $_->id } } $self->everyone;
}

sub survivor ( $self, $id ) {
    return first { $_->id eq $id } $self->remaining;
}

# By id: the replicas that did not answer when the failover began, or when it was resumed.
sub absent ($self) {
    my @gone   = grep { !$_->is_alive && $self->journal->get('replicas')->{ $_->id } } @{ $self->topology->snapshots };
    my %absent = ( %{ $self->journal->get('absent') }, map { $_->id => $_->error } @gone );
    return %absent;
}

# What became of each replica but the new master, in config order.
sub results ( $self, $were_repointed ) {
    my %errors  = ( $self->absent, %{ $self->dropped } );
    my %is_ours = ( %errors, %{ $self->journal->get('replicas') } );
    delete $is_ours{ $self->journal->get('commit')->{new_master}{id} };
    return map {
        my $config = $_;
        +{
            error        => $errors{ $_->id },
            was_fed      => $self->_fed->{ $_->id } // 0,
            is_repointed => $were_repointed ? 1 : 0,
            map { $_ => $config->$_ } qw(id label hostname port)
        }
    } grep { $is_ours{ $_->id } } $self->cluster->config->servers;
}

sub drop ( $self, $survivor, $why ) {
    my $label = $survivor->label;
    $self->dropped->{ $survivor->id } //= error_text($why) =~ s/\A\Q$label\E: //r;
    $self->log->warning( "$label is left out: " . $self->dropped->{ $survivor->id } );
    return;
}

sub verify_locks ( $self, @answers ) {
    $self->drop( $_, 'our session with it is lost' )
        for map { $self->survivor($_) // () } $self->guard->verify_all(@answers);
    return;
}

# Purging goes off first, and a stopped applier starts before its IO thread stops: MariaDB would otherwise drop
# the relay log. A replica whose IO thread does not stop could go on receiving, so it is left out.
sub stop_receiving ( $self, $requested = undef ) {
    my @survivors = $self->remaining;
    my $pending   = MasterHA::Operation::Failover::PendingStops->new( survivors => $self, requested => $requested );

    # An IO thread that waits for disk space may not stop before it has some.
    my %is_full = map { $_->id => $_->channel->receiver_state =~ /disk space/i ? 1 : 0 } @survivors;
    my $stop    = sub ( $seconds, @some ) {
        my @jobs = map { [ $_->server, $self->_stop_and_look($_) ] } @some;
        %{ while_waiting( sub () { $pending->may_give_up }, sub () { run_on_all( $seconds, @jobs ) } ) };
    };
    my %answers = (
        $stop->( STOP_SECONDS, grep { !$is_full{ $_->id } } @survivors ),
        $stop->( 1,            grep { $is_full{ $_->id } } @survivors )
    );
    for my $survivor (@survivors) {
        my $answer = $answers{ $survivor->id };
        my $error  = $answer->{error} // attempt { $survivor->refresh( $answer->{results}[-1] ) };
        $error = sprintf 'the disk of its relay log (%s) is full, and its IO thread does not stop',
            $survivor->snapshot->relay_dir
            if $error && $is_full{ $survivor->id };
        $self->drop( $survivor, $pending->causes->{ $survivor->id } // $error ) if $error;
    }
    for my $survivor ( $self->remaining ) {
        $survivor->relay_logs->why_unreachable( $self->cluster->ssh_problems->{ $survivor->id } ) if $self->uses_gtid;
        $survivor->relay_logs->start_pinning;
    }
    $_->origin->{read} = $_->read for $self->journal->get('are_stopped') ? () : $self->remaining;
    $self->clear_holdings;
    return $self->journal->note(
        are_stopped => 1,
        $self->uses_gtid ? ( wanted_gtids => $self->wanted_gtids->text ) : ()
    );
}

# The look goes with the STOP, which stays the first of its batch: PendingStops watches it.
sub _stop_and_look ( $self, $survivor ) {
    my @statements = $self->stop_statements($survivor);
    my @last       = splice @statements, @statements ? -1 : 0;
    return @statements, [ @last, $survivor->replication->question ];
}

sub stop_statements ( $self, $survivor ) {
    my ( $channel, $replication ) = ( $survivor->channel, $survivor->replication );
    my $should_start =
        $channel->receiver_runs && !$channel->applier_runs && !$channel->applier_error && !$channel->delay;
    return (
          $survivor->snapshot->is_on('relay_log_purge')
        ? $survivor->server->set_statement( relay_log_purge => 'OFF' )
        : (),
        $survivor->server->statements_for_applier( $survivor->snapshot ),
        $should_start           ? $replication->statement( START => 'SQL_THREAD' ) : (),
        $channel->receiver_runs ? $replication->statement( STOP  => 'IO_THREAD' )  : (),
    );
}

sub latest_first ($self) {
    my @placed = sort { compare_positions( $b->read, $a->read ) } grep { $_->channel && $_->read } $self->everyone;
    return @placed;
}

# Finds the furthest that any replica has received. One that has died since still counts, as does its relay log.
sub find_top ($self) {
    my $tail = $self->tail;
    for my $survivor ( $self->latest_first ) {
        last if $tail->top && !is_before( $tail->top, $survivor->read );
        $tail->raise_to( $survivor->received // $survivor->channel->executed );
    }
    $tail->history( MasterHA::Recovery::History->of( uniq $self->latest_first, grep { $_->channel } $self->everyone ) );
    $self->_sequences->note_unplaced;
    return if $tail->top || !$self->uses_gtid;
    return $tail->raise_to(
        scalar furthest( map { $tail->start_for( $_->channel->held_gtids ) } grep { $_->channel } $self->remaining ) );
}

# A replica whose relay log we cannot read may hold more than the tail. Only its own applier can tell.
sub account_for_unread_relay_logs ($self) {
    $self->tail->read_earlier_relay_logs( $self->everyone );
    return if $self->uses_gtid;
    for my $survivor ( $self->latest_first ) {
        next
            if !is_before( $self->tail->end, $survivor->read )
            && ( $self->tail->is_whole || !$survivor->may_hold_more_than_read );
        next if $survivor->received;    # asked last, because it takes a request to its host
        my $error = $survivor->channel->delay ? 'it is a delayed replica' : attempt { $survivor->drain };
        fail(
            sprintf '%s has received up to %s, more than any log that we can read, and cannot apply it (%s). '
                . 'Promoting another server would lose those commits. Make its relay logs readable over SSH, or take it out of the config',
            $survivor->label, position_text( $survivor->read ), error_text($error)
        ) if $error;
        $self->tail->raise_to( $survivor->received );
    }
    return;
}

# A replica that has been left out still counts, unless ignore_fail lets us do without what only it has.
sub wanted_gtids ($self) {
    my @counted  = grep { !$self->dropped->{ $_->id } || !$_->config->ignore_fail } $self->everyone;
    my $holdings = %{ $self->dropped } ? $self->_holdings_of(@counted) : $self->holdings;
    return $holdings->wanted_gtids->union( gtid_set( $self->flavor, $self->journal->get('wanted_gtids') ) );
}

# All that the new master must have.
sub goal_gtids ($self) {
    my $commit = $self->journal->get('commit');
    return gtid_set( $self->flavor, $commit->{goal_gtids} ) if $commit;
    my @pieces = $self->flavor eq 'mysql' ? @{ $self->tail->spool->pieces } : $self->tail->rescued_pieces;
    return $self->_sequences->at_end // $self->wanted_gtids->followed_by( gtids_in( $self->flavor, @pieces ) );
}

sub is_goal_fixed ($self) {
    return !!$self->journal->get('commit');
}

sub unplaced_gtids ($self) {
    return $self->journal->get('unplaced_gtids');
}

# Does the donor's binlog hold all that the other lacks?
sub can_supply ( $self, $donor, $survivor ) {
    return !!0 if !$self->uses_gtid || !$donor->snapshot->logs_replicated_events;
    return !!0 if $donor->config->disable_log_bin && $self->may_have_fed($donor);
    return !!0 if defined narrower_filter( map { [ $_->origin->{filters} // {}, $_->snapshot ] } $donor, $survivor );
    my $purged = $self->_purged->{ $donor->id } //= $donor->server->purged_gtids;
    return $survivor->channel->executed_gtids->contains($purged);
}

sub mark_fed ( $self, $survivor ) {
    $self->_fed->{ $survivor->id } = 1;
    return;
}

sub may_have_fed ( $self, $survivor ) {
    return $self->journal->is_resumed || $self->_fed->{ $survivor->id };
}

# Before anything deletes a survivor's relay logs. Where they cannot be pinned, what the others lack is spooled now.
sub protect_relay_logs ( $self, $survivor ) {
    return if $survivor->relay_logs->is_pinned || defined $survivor->relay_logs->why_unreachable;
    return $self->spool_for( grep { $_->id ne $survivor->id } $self->remaining );
}

sub _build__everyone ($self) {
    my $origins = $self->journal->get('replicas');
    return [
        map {
            MasterHA::Recovery::Replica->new(
                server   => $self->cluster->server( $_->config ),
                host     => $self->cluster->host( $_->config ),
                snapshot => $_,
                origin   => $origins->{ $_->id },
                tag      => $self->journal->id,
                map { $_ => $self->$_ } qw(log guard),
            )
        } grep { $origins->{ $_->id } } $self->topology->alive
    ];
}

sub _build_holdings ($self) {
    return $self->_holdings_of( $self->remaining );
}

sub _holdings_of ( $self, @survivors ) {
    return MasterHA::Decision::Holdings->new(
        replicas     => [ map { $_->as_replica } grep { $_->channel } @survivors ],
        uses_gtid    => $self->uses_gtid,
        master_gtids => $self->journal->get('record')->{gtids},
    );
}

sub _build_tail ($self) {
    my $commit = $self->journal->get('commit') // {};
    my $spool  = MasterHA::Recovery::Spool->new(
        state => $self->cluster->state,
        log   => $self->log,
        name  => $self->journal->get('spool')
    );
    return MasterHA::Recovery::Tail->new(
        spool        => $spool,
        log          => $self->log,
        allows_gaps  => $self->uses_gtid && $self->flavor eq 'mysql' ? 1 : 0,
        shared_files => [ uniq map { $_->{read} ? $_->{read}{file} : () } values %{ $self->journal->get('replicas') } ],
        top          => $commit->{tail_top},
        end          => $commit->{tail_end},
    );
}

1;
