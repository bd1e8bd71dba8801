package Test::Logs;
use v5.26;
use warnings;
use experimental 'signatures';

# The real logs in t/data/logs, with what their servers said about them. Nothing here uses the code under test to
# work out what to expect.

use Archive::Tar;
use Compress::Raw::Zlib ();
use Exporter 'import';
use File::Basename qw(dirname);
use File::Temp     qw(tempdir);
use MasterHA::Node::Log::Requests;
use Test::More;

our @EXPORT_OK = qw(samples sample request cut at start_of end_of events_of events_in split_events edit_event
    slurp spew seed scratch);
our %EXPORT_TAGS = ( all => \@EXPORT_OK );

my $DATA    = dirname(__FILE__) . '/../../data/logs';
my $SCRATCH = tempdir( CLEANUP => 1 );

sub scratch () { return tempdir( DIR => $SCRATCH ) }

sub samples () {
    return map { m{([^/]+)[.]tgz\z} } glob "$DATA/*.tgz";
}

my $SEED;
END { diag "to repeat this run, set MASTERHA_TEST_SEED=$SEED" if defined $SEED && !Test::More->builder->is_passing }

sub seed () {
    srand( $SEED = $ENV{MASTERHA_TEST_SEED} // int rand 1e9 );
    note "MASTERHA_TEST_SEED=$SEED";
    return;
}

# A fresh copy: { dir, binlog, relay (LOGS), replica (its status), events, transactions }.
sub sample ($name) {
    state %archives;
    my $dir = scratch();
    spew( "$dir/" . $_->name, $_->get_content )
        for ( $archives{$name} //= Archive::Tar->new("$DATA/$name.tgz") )->get_files;
    my %replica = map { split /\t/, $_, 2 } split /\n/, slurp("$dir/replica.tsv");
    my @events  = _listed_events($dir);
    return {
        name   => $name,
        dir    => $dir,
        binlog => { kind => 'binlog', dirs => [$dir], stem => 'bin' },
        relay  => {
            kind             => 'relay',
            dir              => $dir,
            stem             => 'relay',
            server_id        => 2,
            master_server_id => 1,
            master_file      => $replica{Master_Log_File}
        },
        replica      => \%replica,
        events       => \@events,
        transactions => [ _transactions(@events) ],
    };
}

sub _listed_events ($dir) {
    my ( @events, %content );
    for my $line ( split /\n/, slurp("$dir/events.tsv") ) {
        my %event;
        @event{qw(file start type server_id end info)} = split /\t/, $line, 6;
        next if @events && $events[-1]{type} eq 'Transaction_payload' && $event{end} == $events[-1]{end};  # its content
        $event{bytes} = substr $content{ $event{file} } //= slurp("$dir/$event{file}"), $event{start},
            $event{end} - $event{start};
        push @events, \%event;
    }
    # A MariaDB replica stores compressed events uncompressed.
    my %relayed = map { unpack( 'x13 V', $_ ) => $_ } split_events( slurp("$dir/relay.000002") );
    $_->{relayed} = $_->{type} =~ /compressed/ ? $relayed{ $_->{end} } : $_->{bytes} for @events;
    return @events;
}

# In the server's listing, a transaction reaches from its GTID event to the next, or to an event of the file's own.
sub _transactions (@events) {
    my @transactions;
    for my $event (@events) {
        next if $event->{type} =~ /\A(?:Format_desc|Previous_gtids|Gtid_list|Binlog_checkpoint|Rotate|Stop)\z/;
        if ( $event->{type} =~ /Gtid/ ) {
            my ($gtid) = $event->{info} =~ /(?|GTID (\d+-\d+-\d+)|'([^']+:\d+)')/;
            push @transactions, { %$event{qw(file start)}, gtid => $gtid };
        }
        push @{ $transactions[-1]{events} }, $event;
        $transactions[-1]{end} = $event->{end};
    }
    return @transactions;
}

sub at       ( $file, $pos ) { return { file => $file =~ /\D/ ? $file : sprintf( 'bin.%06d', $file ), pos => $pos } }
sub start_of ($item)         { return at( @$item{qw(file start)} ) }
sub end_of   ($item)         { return at( @$item{qw(file end)} ) }

# Calls a request. The answer gains `piece`, with what it streamed.
sub request ( $name, %arguments ) {
    state $last = {};
    my $channel = $last = bless { piece => q{}, kept => $last->{for_next} // {} }, __PACKAGE__;
    my $answer  = MasterHA::Node::Log::Requests->can($name)->( \%arguments, $channel );
    return length $channel->{piece} ? { %$answer, piece => $channel->{piece} } : $answer;
}

sub cut ( $logs, $from, $to = undef ) {
    return request( cut => logs => $logs, from => $from, to => $to );
}

sub send_data ( $self, $bytes )  { $self->{piece} .= $bytes; return }
sub progress  ( $self, $facts )  { return }
sub keep      ( $self, %things ) { return $self->{for_next} = \%things }
sub kept      ($self)            { return $self->{kept} }

# These two give comparable text: each event's end and a hash of its bytes. A MariaDB replica may not have received comments.
sub events_of ( $logs, @transactions ) {
    my @events = map { @{ $_->{events} } } @transactions;
    @events = grep { $_->{type} ne 'Annotate_rows' } @events if $logs->{kind} eq 'relay';
    return join q{}, map { _line( $_->{file}, $_->{ $logs->{kind} eq 'relay' ? 'relayed' : 'bytes' } ) } @events;
}

sub events_in ($piece) {
    my ( $text, $file ) = ( q{}, q{} );
    for my $event ( split_events($piece) ) {
        my $type = vec $event, 4, 8;
        if    ( $type == 4 )  { ($file) = $event =~ /(bin[.]\d{6})/ }
        elsif ( $type != 15 ) { $text .= _line( $file, $event ) }
    }
    return $text;
}

sub _line ( $file, $event ) {
    return sprintf "%s:%d %08x; ", $file, unpack( 'x13 V', $event ), Compress::Raw::Zlib::adler32($event);
}

sub split_events ($log) {
    my ( $offset, @events ) = (4);
    while ( $offset < length $log ) {
        push @events, substr $log, $offset, unpack( 'V', substr $log, $offset + 9, 4 ) || die "an empty event\n";
        $offset += length $events[-1];
    }
    return @events;
}

# Changes header fields of an event that has a checksum.
sub edit_event ( $event, %fields ) {
    my %offset = ( server_id => 5, end_log_pos => 13 );
    substr $event, $offset{$_}, 4, pack 'V', $fields{$_} % 2**32 for keys %fields;
    substr $event, -4,          4, pack 'V', Compress::Raw::Zlib::crc32( substr $event, 0, -4 );
    return $event;
}

sub slurp ($path) {
    open my $handle, '<:raw', $path or die "cannot read $path: $!\n";
    local $/ = undef;
    return scalar readline $handle;
}

# A new file each time: some file systems sync one that is truncated and written again.
sub spew ( $path, @bytes ) {
    unlink $path;
    open my $handle, '>:raw', $path or die "cannot write $path: $!\n";
    print {$handle} @bytes;
    close $handle or die "cannot write $path: $!\n";
    return $path;
}

1;
