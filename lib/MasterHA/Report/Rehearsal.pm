package MasterHA::Report::Rehearsal;
use MasterHA::Class;

use List::Util qw(first);
use MasterHA::Decision::Rehearsal;
use MasterHA::Report::Findings;
use MasterHA::Report::Topology qw(describe_server draw_topology);
use Types::Standard            qw(ArrayRef Bool InstanceOf Maybe);

# What masterha_check_repl shows of a health check, as text or as data for JSON.

has checkup    => ( is => 'ro',   isa => 'MasterHA::Check', required => 1, handles => [qw(topology election)] );
has has_colour => ( is => 'ro',   isa => Bool, default => 0 );
has _rehearsal => ( is => 'lazy', isa => Maybe [ InstanceOf ['MasterHA::Decision::Rehearsal'] ] );

# Findings that are not the checkup's own.
has other_findings => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

has remedies => ( is => 'ro', isa => 'MasterHA::Check::Remedies', required => 1 );
has shown => ( is => 'lazy', isa => 'MasterHA::Report::Findings' );

sub _build_shown ($self) {
    return MasterHA::Report::Findings->new(
        findings => [ $self->findings ],
        map { $_ => $self->$_ } qw(remedies has_colour)
    );
}

sub _build__rehearsal ($self) {
    my $checkup = $self->checkup;
    return undef if !$self->topology->master;
    return MasterHA::Decision::Rehearsal->new(
        topology  => $self->topology,
        hosts     => $checkup->hosts,
        semi_sync => $checkup->record->{semi_sync}
    );
}

sub findings ($self) {
    return @{ $self->other_findings }, @{ $self->checkup->findings };
}

sub text ($self) {
    return join "\n", $self->_topology_text, $self->_outlook_text, $self->shown->text;
}

sub data ($self) {
    my $topology = $self->topology;
    my $master   = $topology->master;
    return {
        gtid_mode      => $topology->uses_gtid ? \1 : \0,
        master         => $master && $master->label,
        servers        => [ map { $self->_server_data($_) } @{ $topology->snapshots } ],
        findings       => [ map { +{ %{ $_->as_hash }, paste => [ $self->remedies->steps($_) ] } } $self->findings ],
        if_master_died => $self->_outlook_data,
    };
}

sub _outlook_data ($self) {
    my $rehearsal = $self->_rehearsal // return undef;
    my $winner    = $self->election->winner;
    return {
        can_fail_over => $self->checkup->obstacles ? \0 : \1,
        readiness     => $self->checkup->readiness,
        new_master    => $winner && $winner->label,
        not_elected   => [ map { +{ host => $_->[0]->label, reason => $_->[1] } } $self->election->losers ],
        sources       => [ map { _item_data($_) } $rehearsal->sources ],
        protections   => [ map { _item_data($_) } $rehearsal->protections ],
    };
}

sub _item_data ($item) {
    return { %$item, available => $item->{available} ? \1 : \0 };
}

sub _server_data ( $self, $snapshot ) {
    my ( $topology, $config ) = ( $self->topology, $snapshot->config );
    my $is_master = $topology->master && $topology->master->id eq $snapshot->id;
    my $channel   = $is_master ? undef : $topology->channel_within($snapshot);
    return {
        %{ describe_server( $snapshot, $channel ) },
        host     => $snapshot->label,
        hostname => $config->hostname,
        ip       => $config->ip,
        port     => 0 + $config->port,
        role     => $is_master ? 'master' : $channel ? 'replica' : 'unknown',
        source   => $channel && $topology->source_of($channel)->label,
    };
}

sub _topology_text ($self) {
    my $topology = $self->topology;
    my $mode     = !$topology->master ? 'the master is unknown' : $topology->uses_gtid ? 'GTID' : 'file/position';
    my $drawing  = join q{}, $topology->master ? draw_topology( $topology, \&_details ) : (),
        map { $self->_stray($_) } $topology->strays;
    return $self->shown->heading("Topology ($mode)") . $drawing =~ s/^/  /mgr;
}

sub _stray ( $self, $snapshot ) {
    my $channel = $self->topology->channel_within($snapshot) // first { $_->is_in_use } @{ $snapshot->channels };
    return
          $snapshot->label
        . _details( $snapshot, $channel )
        . ( $channel ? ', from ' . MasterHA::Report::Findings->plain( $channel->source_text ) : q{} ) . "\n";
}

sub _details ( $snapshot, $channel ) {
    return $snapshot->is_dead ? '  DOWN' : '  REFUSES THE MANAGER' if !$snapshot->is_alive;
    my $facts = describe_server( $snapshot, $channel );
    my %is    = map { $_ => ${ $facts->{$_} } } grep { ref $facts->{$_} } keys %$facts;
    return '  ' . join ', ', MasterHA::Report::Findings->plain( $facts->{version} ),
        $is{read_only} ? 'read-only' : 'writable', !$channel
        ? ()
        : ( $channel->is_receiving && defined $facts->{lag} ? "lag $facts->{lag} s" : 'not replicating' ),
        $facts->{delay} ? "delayed $facts->{delay} s" : (), $is{gtid} ? 'GTID' : (), $is{semi_sync} ? 'semi-sync' : ();
}

sub _outlook_text ($self) {
    my %title = (
        binlog_rescue      => 'binlog rescue',
        lossless_semi_sync => 'lossless semi-sync',
        cut_off_master     => 'stopping a cut-off master'
    );
    my %answer = (
        yes      => [ green  => 'yes' ],
        degraded => [ yellow => 'degraded: it would be late or incomplete. See the findings.' ],
        no       => [ red    => 'no: it would be refused or fail. See the findings.' ],
    );
    my $rehearsal = $self->_rehearsal // return;
    my $winner    = $self->election->winner;
    my @lines     = (
        'Could fail over now: ' . $self->shown->paint( @{ $answer{ $self->checkup->readiness } } ),
        $winner
        ? $winner->label . ' would be promoted' . $self->_unless_overtaken . '.'
        : 'No server could be promoted.',
        (
            map { $_->[0]->label . ' would not: ' . MasterHA::Report::Findings->plain( $_->[1] ) . '.' }
                $self->election->losers
        ),
        'Missing events would come from:',
        map { $self->_item($_) } $rehearsal->sources
    );
    my $risk = q{};
    for my $protection ( $rehearsal->protections ) {
        push @lines, 'Against ' . ( $risk = $protection->{against} ) . ':' if $protection->{against} ne $risk;
        push @lines, $self->_item( { %$protection, name => $title{ $protection->{name} } // $protection->{name} } );
    }
    return $self->shown->heading('If the master died now') . join q{}, map { "  $_\n" } @lines;
}

sub _unless_overtaken ($self) {
    my @rivals = grep { $_->[1] =~ /ranks the same/ } $self->election->losers;
    return @rivals ? ', unless one of the same rank has received more by then' : q{};
}

sub _item ( $self, $item ) {
    my $mark = $item->{available} ? $self->shown->paint( green => 'yes' ) : $self->shown->paint( yellow => 'no ' );
    return "  $mark  $item->{name}: " . MasterHA::Report::Findings->plain( $item->{detail} );
}

1;
