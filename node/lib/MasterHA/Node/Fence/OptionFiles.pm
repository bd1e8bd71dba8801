package MasterHA::Node::Fence::OptionFiles;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(uniq);

use MasterHA::Node::Fence::Launch qw(parse_option);
use MasterHA::Node::PrivateDir    qw(read_file);

our @EXPORT_OK = qw(USUAL_FILES read_option_files read_client_options group_suffix is_same_file);

use constant { MAX_DEPTH => 10, WORLD_WRITABLE => 2 };
use constant USUAL_FILES => qw(/etc/my.cnf /etc/mysql/my.cnf);

# The options that a start would take from its files, in order, each as { name, value, source, is_fence }.
# So is each directive, by the name !include or !includedir.
# $fence, { path, text }, is read as if it were in place. Dies when a file that the server reads is closed to us.
sub read_option_files ( $launch, $build, $fence = undef ) {
    return if $launch->{defaults}{'no-defaults'};
    my $suffix = group_suffix($launch);
    my $reader = {
        groups => { map { ( lc($_) => 1, lc("$_$suffix") => 1 ) } $build->{groups}->@* },
        launch => $launch,
        fence  => $fence,
        parse  => \&parse_option,
    };
    return map { _read_file( $reader, _absolute( $launch, $_ ), 0 ) } _first_files( $launch, $build );
}

# What the mysql client would take from the file at $path, whose text is given, and from those that it includes.
sub read_client_options ( $path, $text ) {
    my $reader = {
        groups => { map { $_ => 1 } qw(client client-server client-mariadb mysql mariadb-client) },
        launch => { environment => { PWD => $ENV{PWD} } },
        fence  => { path        => $path, text => $text },
        parse  => sub ( $name, $value ) { [ lc($name) =~ s/\Aloose[_-]//r, $value ] },
    };
    return { map { $_->@{qw(name value)} } grep { $_->{name} !~ /\A!/ } _read_file( $reader, $path, 0 ) };
}

sub group_suffix ($launch) {
    return $launch->{defaults}{'defaults-group-suffix'} // $launch->{environment}{MYSQL_GROUP_SUFFIX} // '';
}

sub is_same_file ( $one, $other ) {
    my @one   = stat $one   or return 0;
    my @other = stat $other or return 0;
    return $one[0] == $other[0] && $one[1] == $other[1];
}

sub _first_files ( $launch, $build ) {
    my ( $defaults, $environment ) = $launch->@{qw(defaults environment)};
    return _required( $launch, $defaults->{'defaults-file'} ) if defined $defaults->{'defaults-file'};

    my $is_mariadb  = grep { $_ eq 'mariadb' } $build->{groups}->@*;
    my $server_home = $is_mariadb && $environment->{MARIADB_HOME} || $environment->{MYSQL_HOME};
    my $user_home   = $environment->{HOME};
    my @files       = (
        ( grep { !/\A~/ } $build->{files}->@* ),
        ( $server_home ? "$server_home/my.cnf" : () ),
        ( map { _required( $launch, $_ ) } $defaults->{'defaults-extra-file'} // () ),
        ( $user_home ? "$user_home/.my.cnf" : () ),
    );
    return reverse uniq reverse @files;    # a file that is named twice takes the later place
}

sub _required ( $launch, $name ) {
    my $path = _absolute( $launch, $name );
    return -e $path ? $path : die "cannot find its option file $path: $!\n";
}

# mysqld has moved to its data directory since, so only PWD can tell where it started.
sub _absolute ( $launch, $path ) {
    return $path if $path =~ m{\A/};
    my $start = $launch->{environment}{PWD};
    return "$start/$path" if $start && -e "$start/$path";
    die "cannot tell which file the relative path $path means; start mysqld with an absolute one\n";
}

sub _read_file ( $reader, $path, $depth ) {
    my $is_fence = _is_fence( $reader, $path );
    my $text     = $is_fence ? $reader->{fence}{text} : _text_of($path);
    my ( $is_our_group, @options );
    for my $line ( grep { !/\A\s*(?:[#;]|\z)/ } split /\n/, $text ) {
        if ( my ( $directive, $target ) = $line =~ /\A\s*!\s*(include|includedir)\s+(.*\S)/ ) {
            next if $depth >= MAX_DEPTH;
            $target = _absolute( $reader->{launch}, $target );
            my @files = $directive eq 'include' ? $target : _files_in( $reader, $target );
            push @options, { name => "!$directive", value => $target, source => $path },
                map { _read_file( $reader, $_, $depth + 1 ) } @files;
        }
        elsif ( $line =~ /\A\s*\[([^\]]*?)\s*\]/ ) { $is_our_group = $reader->{groups}{ lc $1 } }
        elsif ($is_our_group) {
            push @options, map { +{ name => $_->[0], value => $_->[1], source => $path, is_fence => $is_fence } }
                map { $reader->{parse}->(@$_) } _option($line);
        }
    }
    return @options;
}

# Like the server, passes over a file that is missing or that anyone may write.
sub _text_of ($path) {
    my $mode = ( stat $path )[2];
    return '' if defined $mode ? !-f _ || $mode & WORLD_WRITABLE : $!{ENOENT} || $!{ENOTDIR};
    return read_file($path) // die "cannot read its option file $path: $!\n";
}

sub _files_in ( $reader, $directory ) {
    $directory =~ s{/+\z}{};
    opendir my $listing, $directory or die "cannot list its option directory $directory: $!\n";
    my @names = readdir $listing;
    push @names, grep { _is_fence( $reader, "$directory/$_" ) } $reader->{fence}{path} =~ m{([^/]+)\z}
        if $reader->{fence};
    return map { "$directory/$_" } sort grep { /[.]cnf\z/ } uniq @names;
}

sub _is_fence ( $reader, $path ) {
    my $fence = $reader->{fence} // return 0;
    return 1 if $path eq $fence->{path};
    my ( $directory,       $name )       = $path          =~ m{\A(.*/)(.*)\z}s;
    my ( $fence_directory, $fence_name ) = $fence->{path} =~ m{\A(.*/)(.*)\z}s;
    return $name eq $fence_name && is_same_file( $directory, $fence_directory ) ? 1 : 0;
}

# Quotes protect a # anywhere, but are dropped only from both ends of a value.
sub _option ($line) {
    state $escaped = { b => "\b", n => "\n", r => "\r", s => ' ', t => "\t" };
    $line =~ s/\A(?:[^"'#]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')*+\K#.*//s;
    my ( $name, $value ) = $line =~ /\A\s*([^\s=]+)\s*(?:=\s*(.*?)\s*\z)?/as or return;
    if ( defined $value ) {
        $value =~ s/\A(["'])(.*)\1\z/$2/s;
        $value =~ s{\\([bnrst"'\\])}{$escaped->{$1} // $1}ge;
    }
    return [ $name, $value ];
}

1;
