package MasterHA::Cluster::Mirror;
use MasterHA::Class;

use Digest::MD5 qw(md5_hex);
use List::Util  qw(any max reduce);
use MasterHA::Cluster::Mirror::Contents;
use MasterHA::Cluster::Mirror::Hosts;
use MasterHA::Cluster::Mirror::Pieces;
use MasterHA::Error                 qw(attempt ensure error_kind error_text fail);
use MasterHA::Node::Mirror::Version qw(compare_versions MIRROR_FORMAT);
use Time::HiRes                     ();
use Types::Standard                 qw(ArrayRef Bool HashRef);

# With mirror_state=1, a copy of the work dir on the database hosts, so that a manager on another host can go on where
# this one stops. It elects nobody: the locks on the servers decide who acts, and this only tells which copy is newest.

# Which copy the work dir corresponds to: { generation, step, holders, spool, markers, digest }.
use constant STAMP => 'mirror.json';

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, weak_ref => 1, handles => [qw(log state)] );

has _contents => ( is => 'lazy', isa => 'MasterHA::Cluster::Mirror::Contents', from => [qw(cluster)] );
has _hosts => ( is => 'rw', isa => 'MasterHA::Cluster::Mirror::Hosts' );

# Has this operation begun its generation?
has _has_begun => ( is => 'rw', isa => Bool, default => 0 );

# The monitor's last writes, as [ config, request ]; and what it has complained of.
has _offers     => ( is => 'ro', isa => ArrayRef, default => sub { [] } );
has _complaints => ( is => 'ro', isa => HashRef,  default => sub { {} } );

# With the work dir's lock, before an operation looks at it. The hosts of the servers in @passed_over take no part.
sub catch_up ( $self, @passed_over ) {
    my $cluster        = $self->cluster;
    my %is_passed_over = map { $_ => 1 } @passed_over;
    my @configs =
        grep { !$is_passed_over{ $_->id } && !( $_->ignore_fail && defined $cluster->ssh_problems->{ $_->id } ) }
        $cluster->config->servers;
    $self->_hosts( MasterHA::Cluster::Mirror::Hosts->new( cluster => $cluster, configs => \@configs ) );
    $self->_has_begun(0);

    my ( $copies, $contents ) = ( $self->_read, $self->_contents );
    if ( my $newer = $self->_newer_copy($copies) ) { $self->_adopt($newer) }
    $contents->take_newest_record( map { $_->{record} // () } values %$copies );
    $self->_require_holders( $copies, \%is_passed_over ) if $self->state->has_open_journal;
    my $spool = $contents->spool // return;
    return $self->_pieces($spool)->download_missing($copies);
}

# Returns once a host has the work dir as it is now. For an operation that holds the locks on the servers.
sub write_ahead ($self) {
    my $stamp = $self->_stamp;
    return $self->_write( $stamp->{generation}, $stamp->{step} + 1 ) if $self->_has_begun;

    # Another manager may have acted while we waited for those locks.
    my $copies = $self->_read;
    fail( 'Another manager has acted on this cluster in the last moments. Nothing was done; run this again',
        kind => 'busy' )
        if $self->_newer_copy($copies);

    # The clock only orders managers that have not seen each other's copies.
    $self->_write( max( $stamp->{generation} + 1, int 1000 * Time::HiRes::time() ), 1 );
    $self->_has_begun(1);
    my $spool = $self->_contents->spool // return;
    return $self->_pieces($spool)->upload_missing($copies);
}

# For what has happened already, whatever becomes of the paperwork.
sub write_behind ($self) {
    return if eval { $self->write_ahead; 1 };
    die $@ if error_kind($@) eq 'signal';
    return $self->log->warning( 'A standby may not learn of this: ' . error_text($@) );
}

# Before the piece counts as spooled.
sub keep_piece ( $self, $spool, $piece ) {
    return $self->_pieces($spool)->upload($piece);
}

# Outside an operation: takes what is newer on the hosts, or gives them what an operator has changed here.
sub reconcile ( $self, @passed_over ) {
    $self->state->lock(@passed_over);
    ensure { $self->write_behind if $self->_has_changed && !$self->state->has_open_journal }
    sub () { $self->state->unlock };
    return;
}

# For a manager between operations: sends the record, and the state to a host that has been away. It waits for the
# hosts only when a marker has been removed, or another manager is or has been at work.
sub refresh ($self) {
    return if $self->state->is_locked;
    my ( $cluster, $contents, @at_hand, @away ) = ( $self->cluster, $self->_contents );
    push @{ $cluster->host($_)->is_open && !defined $cluster->ssh_problems->{ $_->id } ? \@at_hand : \@away }, $_
        for $cluster->config->servers;
    return $cluster->log_in_everywhere if !@at_hand;
    if ( $self->_collect_offers || $self->state->has_open_journal || $self->_has_changed ) {
        my $error = attempt {
            $self->reconcile( map { $_->id } @away )
        };
        $self->_complain( all => $error );
        return if $error || $self->state->has_open_journal;
    }

    my $hosts = MasterHA::Cluster::Mirror::Hosts->new( cluster => $cluster, configs => \@at_hand );
    my ( $stamp, $body ) = ( $self->_stamp, $contents->body );
    my %copy = ( state => _as_copy( $stamp, $body ), record => $contents->record );
    return if $stamp->{digest} ne md5_hex($body);    # an operation has just begun
    attempt { push @{ $self->_offers }, [ $_, $hosts->ask( $_, save_mirror => \%copy ) ] } for @at_hand;
    return;
}

# True if a host has something newer than what we offered.
sub _collect_offers ($self) {
    my $is_behind = 0;
    for my $offer ( grep { $_->[1]->is_ready } splice @{ $self->_offers } ) {
        my ( $config, $request ) = @$offer;
        my $error = attempt { $is_behind += $request->result->{has_newer} };
        $self->_complain( $config->id, $error ) if !$error || error_kind($error) eq 'node';    # the check reports SSH
    }
    return $is_behind;
}

sub _complain ( $self, $topic, $error ) {
    my $text = $error ? error_text($error) : q{};
    $self->log->warning("The state cannot be mirrored: $text")
        if $error && $text ne ( $self->_complaints->{$topic} // q{} );
    $self->_complaints->{$topic} = $text;
    return;
}

sub _read ($self) {
    my $copies = $self->_call_all( load_mirror => {} );
    for my $config ( grep { $copies->{ $_->id }{state} } $self->_hosts->configs ) {
        my $copy = $copies->{ $config->id };
        fail(
            $config->label
                . ": the mirrored state has format $copy->{state}{format}, from a newer MasterHA. Use that version",
            kind => 'io'
        ) if $copy->{state}{format} > MIRROR_FORMAT;
        next if !$copy->{state}{is_damaged};
        $self->log->warning(
            $config->label . ': the mirrored state in its remote_workdir is damaged, and does not count.' );
        $copy->{was_damaged} = delete $copy->{state};
    }
    return $copies;
}

sub _newer_copy ( $self, $copies ) {
    my $stamp  = $self->_stamp;
    my $newest = reduce { compare_versions( $b, $a ) > 0 ? $b : $a } $stamp, map { $_->{state} // () } values %$copies;
    return $newest == $stamp ? undef : $newest;
}

# The stamp follows the files, so that a kill in between only makes us do it again. A marker that an operator has
# removed here stays removed.
sub _adopt ( $self, $copy ) {
    my ( $contents, %removed ) = ( $self->_contents, %{ $self->_stamp->{markers} } );
    delete @removed{ keys %{ $contents->marker_times } };
    $self->log->info('Taking over the state that another manager has left on the database hosts.');
    $contents->replace( $copy->{body} );
    $self->_save_stamp( $copy, $contents->body );
    return $contents->remove_markers( \%removed );
}

# A later step can only have gone to the hosts that this one went to. Unless we hear them all, the journal may be stale.
sub _require_holders ( $self, $copies, $is_passed_over ) {
    my @holders = map { $self->cluster->server_config($_) // () } split q{ }, $self->_stamp->{holders};
    my @unheard =
        grep { !$is_passed_over->{ $_->id } && ( !$copies->{ $_->id } || $copies->{ $_->id }{was_damaged} ) } @holders;
    my @needed = @unheard == @holders ? @unheard : grep { !$_->ignore_fail } @unheard;
    return if !@needed;
    fail(
        sprintf(
            'The journal %s may be out of date: a later copy may be on %s, which cannot be read. Nothing was done. '
                . 'Bring SSH to that host back, or if it is lost for good, take it out of the config',
            $self->state->path( $self->_contents->JOURNAL ),
            join ' or ', map { $_->label } @needed
        ),
        kind => 'stale'
    );
}

# Written again when a host drops out, so that a standby does not wait for that one.
sub _write ( $self, $generation, $step ) {
    my ( $body, @configs ) = ( $self->_contents->body, $self->_hosts->configs );
    my %stamp = (
        generation => $generation,
        step       => $step,
        holders    => join( q{ }, map { $_->id } @configs ),
        spool      => $self->_contents->spool
    );
    $self->_save_stamp( \%stamp, $body );
    my $answers = $self->_call_all( save_mirror => { state => _as_copy( \%stamp, $body ) } );
    fail( 'Another manager has taken over', kind => 'lock' ) if any { $_->{has_newer} } values %$answers;
    return keys %$answers < @configs ? $self->_write( $generation, $step + 1 ) : ();
}

sub _call_all ( $self, $name, $arguments ) {
    my $answers = $self->_hosts->call_all( $name, $arguments );
    return $answers if %$answers;
    fail(
        sprintf(
            'No database host can keep the mirrored state (%s). Check SSH and remote_workdir. If no other manager '
                . 'is in use, set mirror_state=0',
            join( '; ', @{ $self->_hosts->problems } ) || 'none answers over SSH'
        ),
        kind => 'io'
    );
}

# An empty work dir has nothing to tell the hosts.
sub _stamp ($self) {
    return $self->state->load(STAMP)
        // { generation => 0, step => 0, holders => q{}, markers => {}, digest => md5_hex(q{}) };
}

sub _save_stamp ( $self, $version, $body ) {
    my %stamp = ( %$version{qw(generation step holders spool)}, markers => $self->_contents->marker_times );
    return $self->state->save( { %stamp, digest => md5_hex($body) }, STAMP );
}

sub _has_changed ($self) {
    return $self->_stamp->{digest} ne md5_hex( $self->_contents->body );
}

sub _as_copy ( $stamp, $body ) {
    return { %$stamp{qw(generation step holders spool)}, body => $body };
}

sub _pieces ( $self, $spool ) {
    return MasterHA::Cluster::Mirror::Pieces->new( hosts => $self->_hosts, spool => $spool );
}

1;
