package MasterHA::Monitor::Watch;
use MasterHA::Class;

use List::Util                      qw(all max);
use MasterHA::Check::StuckCommits   qw(stuck_commits);
use MasterHA::Decision::BinlogReach qw(file_begun_again);
use MasterHA::Decision::Coverage    qw(is_before);
use MasterHA::Decision::MasterProgress;
use MasterHA::Decision::ReplicaHistory;
use MasterHA::Error           qw(attempt or_undef);
use MasterHA::Node::Clock     qw(now);
use MasterHA::Node::Gtid      qw(gtid_set);
use MasterHA::Process::Freeze qw(was_frozen_since);
use MasterHA::Server::SemiSync;
use MasterHA::Server::Sessions;
use MasterHA::Server::Vitals;
use MasterHA::State::BinlogAlarm;
use MasterHA::State::MasterRecord qw(load_record);
use Types::Standard               qw(Bool HashRef InstanceOf Maybe Num);

# Looks at the master after each ping and remembers what a verdict will rest on: how far it had got, who held what,
# and whether we ever looked away.

use constant { LEAST_SECONDS => 0.25, STUCK_SECONDS => 2, SLACK_SECONDS => 1.5 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );

# A session of its own, because a look can hang.
has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1, handles => ['config'] );

# The master's list of replicas, or its binlog, has changed in a way that a check should see soon.
has wants_check => ( is => 'rw', isa => Bool, default => 0 );

has history     => ( is => 'lazy', isa => 'MasterHA::Decision::ReplicaHistory' );
has _progress   => ( is => 'rw',   isa => Maybe [ InstanceOf ['MasterHA::Decision::MasterProgress'] ] );
has _alarm_file => ( is => 'lazy', isa => 'MasterHA::State::BinlogAlarm' );
has _inherited  => ( is => 'lazy', isa => HashRef );

# Of the last check that found the master alive.
has _topology => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Decision::Topology'] ] );
has _base => ( is => 'rw', isa => HashRef, default => sub { {} } );

# As of the last look: a time-out that has just been shortened must not wait for the next check.
has _semi_sync_settings => ( is => 'rw', isa => HashRef, default => sub { {} } );

has [qw(_started_at _seen_at)]                                   => ( is => 'rw', isa => Num,  default => -9**9 );
has [qw(_has_sight may_have_restarted _may_list)]                => ( is => 'rw', isa => Bool, default => 0 );
has [qw(_vitals _semi_sync _stuck _before_reset _waiting_since)] => ( is => 'rw' );

# It outlasts a watch, as the manager stands aside for every command. After a long stop, a reset is the operator's own.
has _binlog_mark => (
    is      => 'rw',
    lazy    => 1,
    default => sub ($self) { $self->_inherited->{is_old} ? undef : $self->_inherited->{binlog_mark} }
);

sub fd ($self) {
    return $self->_vitals ? $self->server->connection->fd : undef;
}

# While it is, a check would hang as well.
sub is_looking ($self) {
    return !!$self->_vitals;
}

# After a good ping. Waits up to $seconds for the answer.
sub look ( $self, $seconds = 0 ) {
    return $self->_look_into_delay if $self->_vitals;
    return                         if !$self->_topology || now() - $self->_started_at < LEAST_SECONDS && !$seconds;
    $self->_started_at( now() );
    attempt {
        $self->_vitals(
            MasterHA::Server::Vitals->new(
                server         => $self->server->connect( $self->config->ping_interval ),
                with_replicas  => $self->_may_list,
                with_semi_sync => !!$self->_base->{semi_sync},
            )
        );
    };
    return $self->advance($seconds);
}

# The same while a check is at work, whose session is then not to be had.
sub look_aside ($self) {
    $self->advance;
    return $self->is_looking || $self->look( LEAST_SECONDS / 2 );
}

sub advance ( $self, $seconds = 0 ) {
    my ( $vitals, $answer ) = ( $self->_vitals // return );
    return $self->stop if attempt { $answer = $vitals->poll($seconds) };
    return             if !$answer;
    $self->_vitals(undef);
    return $self->_note_look( $answer, $vitals->started_at );
}

sub stop ($self) {
    $self->_vitals(undef);
    return $self->server->disconnect;
}

# Until the next look, the master may have done anything.
sub lose_sight ($self) {
    return $self->_has_sight(0);
}

# Its settings may have changed too, and only a check reads those.
sub note_new_session ($self) {
    $self->may_have_restarted(1);
    return $self->lose_sight;
}

# Was the last look no longer before $time than one rest between pings?
sub had_sight_at ( $self, $time ) {
    return
           $self->_has_sight
        && !was_frozen_since( $self->_seen_at )
        && $time - $self->_seen_at < max( $self->config->ping_interval, LEAST_SECONDS ) + SLACK_SECONDS;
}

sub note_check ( $self, $checkup ) {
    return if !$checkup->has_live_master;
    my ( $topology, $record ) = ( $checkup->topology, $checkup->record );
    $self->_progress( $self->_first_progress( $topology->master ) ) if !$self->_progress;
    $self->_topology($topology);
    $self->_base( { %$record, binlog_stem => $record->{binlog_stem} // $self->_base->{binlog_stem} } );
    $self->_may_list( !!$checkup->master_check->connected );
    $self->history->connected( $checkup->master_check->connected ) if $self->_seen_at < 0 || !$self->_may_list;
    $self->may_have_restarted(0);
    $self->_semi_sync(undef) if !$record->{semi_sync};
    $self->_note_binlog( $checkup->hosts->answer( $topology->master, 'check_logs' ) );
    $self->_review_break;
    return $self->history->note_check( $topology, $checkup->master_check->connected );
}

# As State::MasterRecord describes it; undef if we have never seen the master alive.
sub record ( $self, %end ) {
    my $progress = $self->_progress // return undef;
    my %record   = %{ $self->_base };
    $record{position}  = $progress->latest->{position}         if $progress->latest;
    $record{seen_at}   = time - int( now() - $self->_seen_at ) if $self->_seen_at > 0;
    $record{semi_sync} = {
        settings      => { %{ $record{semi_sync}{settings} }, %{ $self->_semi_sync_settings } },
        acknowledgers => $self->_semi_sync->{acknowledgers},
        $progress->semi_sync_facts
        }
        if $record{semi_sync} && $self->_semi_sync;
    return {
        %record,
        progress      => $progress->facts( $end{alive_at} // now() ),
        history       => $self->history->facts,
        binlog_mark   => $self->_binlog_mark,
        watched_until => $end{was_watched} ? time : undef,
    };
}

sub findings ($self) {
    my $break = $self->_progress && $self->_progress->break;
    return $self->_stuck // (), $break ? $self->_alarm_file->finding_for( $self->config, $break->{text} ) : ();
}

sub _note_look ( $self, $answer, $asked_at ) {
    my ( $progress, $history, $master ) = ( $self->_progress, $self->history, $self->_topology->master );
    my $has_gtids = $master->flavor eq 'mariadb' || ( $master->variable('gtid_mode') // q{} ) eq 'ON';
    my ( $break, $listed ) = ( $progress->break, $history->connected );
    $self->_note_sight( $answer->{semi_sync}, $self->server, $asked_at );
    $self->_semi_sync_settings( $answer->{settings} // {} );
    $progress->note_look( { %$answer{qw(position gtids)}, at => now(), has_gtids => $has_gtids } );
    $self->_after_break if ( $progress->break // 0 ) != ( $break // 0 );

    my $acknowledging = $answer->{semi_sync} ? $answer->{semi_sync}{acknowledgers} : 0;
    $history->note_look( $self->_topology, $answer->{connected}, $acknowledging, $answer->{position}, now() );
    $self->wants_check(1) if $listed && "@$listed" ne "@{ $answer->{connected} // $listed }";
    return $self->_note_stuck( $self->_has_waited_long );
}

sub _has_waited_long ($self) {
    return defined $self->_waiting_since && now() - $self->_waiting_since > STUCK_SECONDS;
}

# An answer can lie unread while the manager is frozen, so it is as old as its question.
sub _note_sight ( $self, $semi_sync, $server, $asked_at ) {
    my ( $before, $had_sight ) = ( $self->_semi_sync, $self->had_sight_at( now() ) );
    $_->note_gap for $had_sight ? () : ( $self->_progress, $self->history );
    $self->_seen_at($asked_at);
    $self->_has_sight( !$self->may_have_restarted );
    $self->_semi_sync($semi_sync);
    $self->_progress->note_semi_sync( $asked_at, $semi_sync // {} );
    return $self->_waiting_since(undef) if !$semi_sync || !$semi_sync->{waiting};
    my $is_standing = $before && $before->{acknowledged} == $semi_sync->{acknowledged};
    return                                                       if $is_standing && defined $self->_waiting_since;
    return $self->_waiting_since( $is_standing ? now() : undef ) if $before      && $had_sight;

    # Commits may have begun to wait while we were not looking.
    return $self->_waiting_since( now() - ( ( or_undef { $server->sessions->longest_semi_sync_wait } ) // 0 ) );
}

# The ping is answered and our look is not. The checks' session is idle meanwhile, and can ask what holds it up.
sub _look_into_delay ($self) {
    return if now() - $self->_vitals->started_at < LEAST_SECONDS;
    my ( $asked_at, $other, $is_at_work, $status ) = ( now(), $self->cluster->server( $self->config ) );
    attempt {
        $other->connect(1);
        $status     = MasterHA::Server::SemiSync->new( server => $other )->status(1);
        $is_at_work = now() - $self->_vitals->started_at < STUCK_SECONDS
            || MasterHA::Server::Sessions->new( server => $other )->is_executing( $self->server->connection->id );
    };
    return if !$status;
    $self->_note_sight( $self->_base->{semi_sync} && $status, $other, $asked_at );
    $self->_note_stuck( $is_at_work && now() - $self->_vitals->started_at > STUCK_SECONDS || $self->_has_waited_long );
    return $is_at_work ? () : $self->stop;
}

sub _note_stuck ( $self, $is_stuck ) {
    return $self->_stuck(undef) if !$is_stuck;
    return $self->_stuck( $self->_stuck
            // stuck_commits( $self->cluster, $self->config, $self->_semi_sync, $self->_base->{binlog_dir} ) );
}

# A binlog that is reset can pass its old position before we look again. Its file is then another of the same name.
sub _note_binlog ( $self, $logs ) {
    my $before = $self->_binlog_mark;
    return if !$logs->{newest_mark};
    $self->_binlog_mark( { %$logs{qw(newest newest_mark oldest oldest_written)} } );
    my $file = $before && file_begun_again( $before, $logs ) or return;
    $self->_progress->note_break( reset => "its binlog $file has been begun again" );
    return $self->_after_break;
}

sub _after_break ($self) {
    my $break = $self->_progress->break;
    $self->wants_check(1);
    $self->_alarm_file->raise( $break->{text} );
    return if $break->{kind} ne 'reset';
    $self->_binlog_mark(undef);
    $self->history->forget_positions;
    return $self->_before_reset( $self->_before_reset // { %{ $self->history->replicas } } );
}

# The alarm ends when the operator says so, or once every replica has been set back too.
sub _review_break ($self) {
    my ( $progress, $file, $topology ) = ( $self->_progress, $self->_alarm_file, $self->_topology );
    return if !$progress->break;
    my $is_over = $file->was_removed
        || $self->_before_reset && !$topology->absent && all { $self->_was_set_back($_) } $topology->replicas;
    return if !$is_over;
    $file->remove;
    $self->_before_reset(undef);
    return $progress->break(undef);
}

sub _was_set_back ( $self, $replica ) {
    my ( $then, $channel ) = ( $self->_before_reset->{ $replica->id }, $replica->channel );
    return !!0 if !$then || !$channel->is_receiving || !$channel->read;
    return !$channel->executed_gtids->contains( gtid_set( $replica->flavor, $then->{gtids} ) ) if $channel->gtid_use;
    return $then->{executed} && is_before( $channel->read, $then->{executed} );
}

sub _first_progress ( $self, $master ) {
    my $break = ( $self->_inherited->{progress} // {} )->{break};
    $self->_alarm_file->remove if !$break;
    return MasterHA::Decision::MasterProgress->new(
        flavor      => $master->flavor,
        max_seconds => $self->config->max_failover_loss,
        inherited   => $self->_inherited_look,
        break       => $self->_alarm_file->is_raised ? $break : undef,
    );
}

sub _inherited_look ($self) {
    my $record = $self->_inherited;
    my ($look) = grep { defined } @{ $record->{progress} // {} }{qw(aged seen)};
    return undef if !$look || $record->{is_old};
    return { %$look{qw(position gtids)},
        at => now() - ( $look->{seconds} // 0 ) - max( 0, time - $record->{seen_at} ) };
}

# Whoever was disconnected may have come and gone while nobody watched.
sub _build_history ($self) {
    my $record = $self->_inherited;
    return MasterHA::Decision::ReplicaHistory->new(
        %{ $record->{history} // {} },
        left_at => {},
        $record->{is_old} ? ( connected => undef ) : ()
    );
}

sub _build__inherited ($self) {
    my $record = {};
    attempt { $record = load_record( $self->cluster->state, $self->config->id ) };    # the check reports that
    return $record;
}

sub _build__alarm_file ($self) {
    return MasterHA::State::BinlogAlarm->new( state => $self->cluster->state );
}

1;
