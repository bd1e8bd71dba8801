package MasterHA::Report::View::Rows;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Node::Position qw(position_text);

our @EXPORT_OK = qw(server_row progress_row election_row finding_row);

# Servers and findings as the view lists them.

# Without a snapshot in $topology, only what the config says is known. The role is the caller's to add.
sub server_row ( $config, $topology = undef ) {
    my $snapshot = $topology && $topology->snapshot( $config->id );
    my %row      = (
        ( map { $_ => $config->$_ } qw(id label hostname ip site downtime) ),
        ( map { $_ => undef } qw(flavor version is_writable source source_address lag delay is_receiving is_applying) ),
        port  => 0 + $config->port,
        state => $snapshot ? $snapshot->state : 'unknown',
        error => $snapshot && $snapshot->error,
    );
    return \%row if $row{state} ne 'alive';
    @row{qw(flavor version is_writable)} = ( $snapshot->flavor, $snapshot->version, $snapshot->is_writable ? 1 : 0 );

    my ($channel) = $topology->channel_within($snapshot) // grep { $_->is_in_use } @{ $snapshot->channels };
    return \%row if !$channel;
    my $source = $topology->source_of($channel);
    return {
        %row,
        source         => $source && $source->id,
        source_address => $channel->source_text,
        lag            => defined $channel->lag ? 0 + $channel->lag : undef,
        delay          => $channel->delay,
        is_receiving   => $channel->is_receiving ? 1 : 0,
        is_applying    => $channel->applier_runs ? 1 : 0,
    };
}

# How far a live server is. $is_waiting says whether the master's commits wait for a replica; undef if that is unknown.
sub progress_row ( $snapshot, $topology, $is_waiting ) {
    my $is_master = $topology->master && $topology->master->id eq $snapshot->id;
    my $channel   = !$is_master       && $topology->channel_within($snapshot);
    my $position  = $channel ? $channel->executed : $snapshot->binlog_position;
    my $gtids     = $topology->uses_gtid && $snapshot->gtids;
    my $is_source = $is_master           && $snapshot->is_on('rpl_semi_sync_master_enabled');
    return {
        position => $gtids ? _short_gtids( $gtids, $topology->master ) : $position && position_text($position),
        gtids => $gtids ? $gtids->text : undef,
        semi_sync => $is_source ? ( $is_waiting // 1 ? 'on' : 'fallen_back' ) : $channel
            && $snapshot->acknowledges ? 'on' : 'off',
    };
}

sub election_row ($election) {
    return {
        new_master  => $election->winner && $election->winner->id,
        not_elected => [ map { +{ id => $_->[0]->id, reason => $_->[1] } } $election->losers ]
    };
}

# MySQL's sets grow with every master. What moves is the present one's part.
sub _short_gtids ( $gtids, $master ) {
    my @parts = split /,/, $gtids->text;
    return undef if !@parts;
    my $uuid = $master->variable('server_uuid');
    my ($own) = defined $uuid && @parts > 2 ? ( grep( { /\A\Q$uuid/ } @parts ), @parts ) : ();
    return ( defined $own ? "$own,..." : $gtids->text ) =~ s/\b([[:xdigit:]]{8})-[[:xdigit:]-]{27}/$1/gr;
}

sub finding_row ($finding) {
    return { code => $finding->code, host => $finding->host, text => $finding->text };
}

1;
